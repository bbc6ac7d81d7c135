# From {tool, asked, fields, verified} to the reason why the answer cannot be trusted, or to nothing.
# A blob names neither its tool nor its call, so a genuine one may belong to another.

# Compare as a server that tidies its input would: ids in any case, lists in any order.
def tidy:
  if type == "string" then ascii_downcase | sub("\\A\\s+"; "") | sub("(?<!\\s)\\s+\\z"; "")
  elif type == "array" then unique
  else . end;

def shown: tojson[:80];

. as {$tool, $asked, $fields, $verified}
| (if $tool.signedOutput then $tool.outputBlobSchema else $tool.outputSchema end | .required // []) as $required
| (["id", $tool.creates] + ($tool.echoes // {} | keys)) as $identifying
| first(
    # A look-up of another agent is signed with that agent's secret, and is returned unverified.
    select($verified or ($tool.signedOutput | not))
    | (select($verified) | $required - ($fields | keys) | select(. != []) | "the signed answer lacks \(join(", "))"),
      (($required - ($required - $identifying))[] | select($fields[.] == null) | "the answer lacks \(.)"),
      ($tool.echoes // {} | to_entries[]
        | .key as $name | (.value / ".") as $path | [($asked | getpath($path)), $fields[$name]]
        | select(all(. != null) and .[0] != .[1] and (.[0] | tidy) != (.[1] | tidy))
        | "the answer is about \($name) \(.[1] | shown), but we sent \(.[0] | shown)"),
      ($tool.statuses // empty | select(all(. != $fields.status))
        | "this tool cannot give the status \($fields.status | shown)")
  )
