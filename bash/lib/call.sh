# shellcheck shell=bash
# The pipeline: validate, sign, send, verify. The schema says what each tool needs.

key_checked=''

# plan_call TOOL [AGENT]: check the arguments in $work/input. Sets $value to "read|write [signed]".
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

# call_tool TOOL: with the arguments in $work/input, leave the answer's data in $work/output.
call_tool() {
  local needs write='' fault
  plan_call "$1"
  needs=$value
  [[ $needs != *signed ]] || check_server_key
  if [[ $needs == write* ]]; then
    write=$1
    [[ $protocol ]] || begin_session
    helper clock "$server_date"
  fi
  send seal "$write"
  ask unseal || return
  if ! fault=$(run_jq -r -f "$root/lib/answer.jq" "$work/answer"); then fault="the answer is malformed"; fi
  helper accept "$fault"
  write_left=''
}

call_or_fail() { call_tool "$1" || fail $? "$value" "$hint"; }
