rules:
  idiomatic:
    directory-package-mismatch:
      exclude-test-suffix: true
      # Each example is one flat folder, to be copied whole.
      ignore:
        files: ["policies/examples/**"]
  # Tests put input and data in place through small helper functions.
  performance:
    with-outside-test-context: &not-in-tests
      ignore:
        files: ["*_test.rego"]
    non-loop-expression: *not-in-tests
  style:
    external-reference: *not-in-tests
  imports:
    ignored-import: *not-in-tests
    unresolved-reference: *not-in-tests
