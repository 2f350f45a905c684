- id: mantlet-policy-lint
  name: mantlet policy lint
  description: Find rules that are shadowed, too wide or misspelt.
  entry: mantlet policy lint
  language: python
  files: ^\.mantlet/
  pass_filenames: false

- id: mantlet-policy-test
  name: mantlet policy test
  description: Check the policy against its examples.
  entry: mantlet policy test
  language: python
  files: ^\.mantlet/
  pass_filenames: false
