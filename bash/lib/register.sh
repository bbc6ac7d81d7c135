# shellcheck shell=bash disable=SC2034,SC2154 # variables are shared with the other files
# Creating an agent: the key, the pin, the challenge and the fee.

# call_with TOOL JSON
call_with() { read_input "$2" && call_or_fail "$1"; }

# register NAME. The key is saved first, and a later try finds its agent, so a failure can be repeated.
register() {
  local public_key
  [[ -z $has_agent ]] || fail "$INVALID" "the profile $profile already has an agent" \
    "Its key is never overwritten. Name another profile with --profile or AUTOMORPH_PROFILE."
  locate_server
  case $key_file in '') read_input '' ;; -) read_input - ;; *) read_input "@$key_file" ;; esac
  helper reserveKey "$key_file"
  public_key=$value
  call_with lookup_agent_by_public_key "{\"public_key\":\"$public_key\"}"
  helper field exists
  if [[ $value == true ]]; then
    # The look-up is unsigned. The agent's profile, signed with our secret, proves it.
    helper field agentId
    helper assumeAgent "$value"
    call_with get_agent '{}'
  else
    call_with request_registration_challenge "{\"public_key\":\"$public_key\"}"
    helper signChallenge
    create_agent "$1" "$public_key" "$value"
  fi
  helper save "$server"
  [[ $server != sandbox ]] || note "Profile $profile is now agent $value, on the local sandbox."
  note "Back up $directory/identity.json: earnings and refunds depend on its key."
}

# create_agent NAME PUBLIC_KEY SIGNATURE
create_agent() {
  local status refusal about_the_fee='[Ff]ee|[Pp]ay|[Bb]alance|[Ff]und' chain=${fee_chain:-bitcoin} amount address
  # shellcheck disable=SC2016
  printf %s "$3" | run_jq -R --arg name "$1" --arg public_key "$2" --arg description "${description:-$1}" \
    --arg fee_txid "$fee_txid" --arg fee_chain "$chain" --arg webhook_url "$webhook_url" '
      {$name, $public_key, $description, metadata: {}, payment_models: ["buyer_pay"], registration_sig: .}
      + ({$fee_txid, $fee_chain, $webhook_url} | with_entries(select(.value != "")))
      + if $webhook_url == "" then {} else {push_method: "webhook"} end' >"$work/input"
  call_tool register_agent && return
  status=$? refusal=$value
  # Asking first would be wrong for an agent that has prepaid through credit_balance.
  if ((status == REFUSED)) && [[ -z $fee_txid && $refusal =~ $about_the_fee ]]; then
    write_left=''
    call_with get_registration_fee "$(printf %s "$chain" | run_jq -R '{chain: .}')"
    helper field fee_base
    amount=$value
    helper field server_address
    address=$value
    helper feeWithMargin
    [[ ${amount#0} ]] && fail "$REFUSED" "registration costs $amount base units on $chain, paid to $address" \
      "Pay $value, in case the fee rises meanwhile. Then register again with the same profile, adding --fee-txid."
  fi
  fail "$status" "$refusal" "The key is saved, so it is safe to register again with the same profile."
}
