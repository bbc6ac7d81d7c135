# shellcheck shell=bash disable=SC2034,SC2154 # variables are shared with the other files
# The pipeline: validate, sign, send, verify. The schema says what each tool needs.

key_checked=''

# plan_call TOOL [AGENT]: check the arguments in $work/input. Sets $value to "read|write [pinned]".
plan_call() {
  helper arguments
  run_jq -c --arg name "$1" --arg agent "${2:-$value}" --argjson cover "$cover" --slurpfile schemas "$SCHEMAS" \
    -f "$root/lib/request.jq" "$work/arguments" >"$work/plan" || fail "$BROKEN" "jq 1.6 or later is needed"
  helper plan
}

check_server_key() {
  [[ $key_checked ]] && return
  send askForKey
  helper pin
  key_checked=yes
}

# call_tool TOOL: with the arguments in $work/input, leave the answer's data in $work/output. When the
# server refuses or the MAC fails, it returns as `ask` does.
call_tool() {
  local needs write='' fault
  plan_call "$1"
  needs=$value
  [[ $needs != *pinned ]] || check_server_key
  if [[ $needs == write* ]]; then
    write=$1
    [[ $protocol ]] || begin_session
    helper clock "$server_date"
  fi
  send seal "$write"
  ask unseal || return
  fault=$(run_jq -r -f "$root/lib/answer.jq" "$work/answer") || fault="the answer is malformed"
  helper accept "$fault"
  write_left=''
}

call_or_fail() { call_tool "$1" || fail $? "$value" "$hint"; }
