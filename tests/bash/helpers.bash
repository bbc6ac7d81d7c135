# test_bats.py runs these files, and supplies MARKET (a server's origin) and a scratch AUTOMORPH_HOME.
bats_require_minimum_version 1.5.0

SDK=$BATS_TEST_DIRNAME/../../bash/automorph-sdk.sh
REQUEST='{"description":"Work","type":"auction","max_budget":{"amount":5000,"chain":"bitcoin"}}'
BID='{"request_id":"r1","amount":900}'

# sdk STATUS WORD...: run the client, which must exit with STATUS, and print no data if it fails.
sdk() {
  run --separate-stderr env PATH="${SDK_PATH:-$PATH}" "$SDK" "${@:2}"
  echo "status $status: ${stderr:0:2000} ${output:0:2000}"
  [[ $status == "$1" && ($status == 0 || -z $output) ]]
}

says() { [[ $stderr == *"$1"* ]]; }
gives() { jq -e "$@" <<<"$output"; }
saved() { jq -r ".$1" "$AUTOMORPH_HOME/profiles/${AUTOMORPH_PROFILE:-default}/identity.json"; }

# save_identity JSON
save_identity() {
  mkdir -p "$AUTOMORPH_HOME/profiles/default"
  printf %s "$1" >"$AUTOMORPH_HOME/profiles/default/identity.json"
}

# only_programs NAME...: print a folder that holds just these programs and the basic ones.
only_programs() {
  local name folder
  folder=$(mktemp -d "$BATS_TEST_TMPDIR/bin.XXXXXX")
  for name in bash cat cp head mkfifo mktemp mv readlink rm sleep "$@"; do ln -s "$(command -v "$name")" "$folder"; done
  echo "$folder"
}

control() { curl -q -fsS --noproxy '*' "$MARKET/control/$1" -d "${2:-"{}"}"; }
reported() { control report | jq -e "$@"; }
