# An operation's first query parameter would give its Go methods one more argument, and so break
# the programs that call them. Pass these parameters with a RequestEditorFn.
overlay: 1.0.0
info: {title: The released signatures, version: "1"}
actions:
  - target: $.paths.*.delete.parameters[?(@.name == 'if_unused')]
    remove: true
  - target: $.paths.*.put.parameters[?(@.name == 'replace')]
    remove: true
