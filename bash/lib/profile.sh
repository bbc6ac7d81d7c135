# shellcheck shell=bash disable=SC2034,SC2154 # variables are shared with the other files
# Where the profile is and which server it talks to, as `automorph` finds them.

home='' directory='' has_agent='' named_server=''

open_profile() {
  local name='^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$'
  [[ ${profile:=default} =~ $name ]] ||
    fail "$INVALID" "the profile name $profile must be up to 64 letters, digits, dots, dashes and underscores"
  if [[ $AUTOMORPH_HOME ]]; then
    home=$AUTOMORPH_HOME
    [[ $home/ != \~/* ]] || home=$HOME${home#\~}
  elif [[ $OSTYPE == darwin* && -z $XDG_DATA_HOME ]]; then
    home="$HOME/Library/Application Support/automorph"
  else
    home=${XDG_DATA_HOME:-$HOME/.local/share}/automorph
  fi
  directory=$home/profiles/$profile
  helper open "$directory"
  has_agent=${value:+yes}
  trim server
  named_server=$server
  server=${server:-${value:-sandbox}}
  [[ $server != [Ss][Aa][Nn][Dd][Bb][Oo][Xx] ]] || server=sandbox
}

# A name other than `default` may be mistyped, and a new agent would lack the meant one's policy and halt.
needs_sandbox_agent() {
  [[ -z $has_agent ]] || return
  [[ $server == sandbox && ($named_server || $profile == default) ]] && return
  [[ $profile == default || ($named_server && -d $directory) ]] || fail "$INVALID" "the profile $profile has no agent" \
    "Check the name and AUTOMORPH_HOME. To make a new agent: automorph-sdk.sh register NAME --profile $profile"
  false
}

# Sets $value if the server is this home's sandbox, with play money.
find_play_money() { helper playMoney "$home/sandbox/server.json" "$server"; }

note_play_money() {
  find_play_money
  [[ -z $value ]] || note "Using a local sandbox (play money)."
}

describe_agent() { find_play_money && helper whoami "$profile" "$value"; }

# Sets $url to the MCP endpoint, and $server to the form in which it is saved.
locate_server() {
  case $server in
    sandbox) locate_sandbox '' ;;
    '['*) fail "$INVALID" "the profile's server is a command, and this client speaks only HTTP" "Give --server URL." ;;
    *) use_url "$server" && server=$url ;;
  esac
}

# locate_sandbox STOPPED: its file can outlive it, so a refused connection also counts as stopped.
locate_sandbox() {
  helper sandbox "$home/sandbox/server.json"
  if [[ -z $value || $1 ]] && command -v automorph >/dev/null; then
    automorph sandbox start </dev/null >/dev/null 8>&- 9<&-
    helper sandbox "$home/sandbox/server.json"
  fi
  [[ $value ]] || fail "$NO_ANSWER" "no server is set, and the local sandbox is not running" \
    "Set AUTOMORPH_SERVER to a marketplace's URL, or run the Python package's command: automorph sandbox start"
  use_url "$value"
}
