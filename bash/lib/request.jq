# From a caller's arguments to the plan of a call, or to {fault}. Takes $schemas, $name, $agent and $cover.
# Messages leave the values out, since they may be secret.

def holds($item): any(.[]?; . == $item);

def example:
  if .enum then ", one of \(.enum | join(", "))" elif .examples then ", such as \(.examples[0] | tojson)" else "" end;

def problems($schema; $path):
  (if $path == "" then "" else "\($path)." end) as $prefix
  | if (if $schema.type == "integer" then type != "number" or . != floor else type != $schema.type end) then
      {string: "text", integer: "a whole number", number: "a number", boolean: "true or false",
       array: "a list", object: "an object"}[$schema.type] as $kind
      | "\($path) must be \($kind)\($schema | example)"
    elif $schema.enum and (. as $value | $schema.enum | holds($value) | not) then
      "\($path) must be one of \($schema.enum | join(", "))"
    elif $schema.minimum and . < $schema.minimum then "\($path) must be at least \($schema.minimum)"
    elif $schema.maximum and . > $schema.maximum then "\($path) must be at most \($schema.maximum)"
    elif $schema.minLength and length < $schema.minLength then "\($path) must not be empty"
    elif $schema.maxLength and length > $schema.maxLength then
      "\($path) has \(length) characters; the limit is \($schema.maxLength)"
    elif $schema.properties then
      (keys_unsorted[] as $key
        | if $schema.properties[$key] then .[$key] | problems($schema.properties[$key]; $prefix + $key)
          else "\($prefix)\($key[:60]) is not an argument" end),
      ((($schema.required // []) - keys)[] | "\($prefix)\(.) is required\($schema.properties[.] | example)")
    elif $schema.items then keys[] as $index | .[$index] | problems($schema.items; "\($path)[\($index)]")
    else empty end;

# The MAC skips a nested name unless the top level has it too, so each one gets a twin there.
def twins($tool):
  . as $signed
  | ($signed[$tool.coverFrom // ""] // {}) as $copied
  | reduce (.[] | .. | objects | keys_unsorted[]) as $key ({};
      if ($signed | has($key)) or (["agent_id", "ts", "hmac"] | holds($key)) then .
      elif $copied | has($key) then .[$key] = $copied[$key]
      elif $tool.inputBlobSchema.properties[$key].type == "string" then .[$key] = ""
      else .[$key] = null end);

def listed_in($schema): with_entries(select($schema.properties[.key]));

def signed_plan($tool):
  . as $arguments
  | listed_in($tool.inputBlobSchema) as $signed
  | (if $cover then $signed | twins($tool) else {} end) as $twins
  | {
      plain: listed_in($tool.inputSchema),
      signed: ($signed + $twins),
      covered: ($twins != {}),
      # An answer made in the same millisecond could, honestly, be the very blob that we sent.
      mirrored: ($tool.signedOutput
        and ($tool.outputBlobSchema.required // []) - ($tool.inputBlobSchema.properties // {} | keys) == [])
    };

def plan($tool):
  [$tool.inputBlobSchema // {}, $tool.inputSchema] as $parts
  | {type: "object", properties: ($parts | map(.properties) | add), required: ([$parts[].required[]?] | unique - ["agent"])}
    as $schema
  | [limit(8; problems($schema; ""))] as $problems
  | ($tool.signedInput and ($agent != "" or ($tool.inputBlobOptional | not))) as $signs
  | ($signs or (.agent == null and ($tool.inputSchema.required | holds("agent")))) as $as_us
  | if $problems != [] then
      {fault: "\($name): \($problems | join("; "))", hint: "automorph-sdk.sh tools \($name) lists the arguments."}
    elif $as_us and $agent == "" then
      {fault: "\($name) needs an agent, and the profile has none", hint: "Run automorph-sdk.sh register NAME."}
    elif $signs and (.agent // $agent | ascii_downcase) != ($agent | ascii_downcase) then
      {fault: "\($name): agent must be this client's own id, or be left out"}
    else
      if $as_us then .agent = $agent else . end
      | {$tool, keyTool: first($schemas[0].tools[] | select(.serverKeyField) | {name, serverKeyField}),
         escrowTool: first($schemas[0].tools[] | select(.escrow == "describes") | .name)}
        + if $signs then signed_plan($tool) else {plain: .} end
    end;

$schemas[0].tools[$name] as $tool
| if $tool then with_entries(select(.value != null)) | plan($tool)
  else {fault: "there is no tool called \($name)", hint: "automorph-sdk.sh tools lists them."} end
