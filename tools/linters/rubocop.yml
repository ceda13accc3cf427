AllCops:
  TargetRubyVersion: 3.0
  NewCops: disable
  SuggestExtensions: false
Layout/LineLength:
  Max: 100
# Examples and the tests' workers are written as users write theirs.
Style/FrozenStringLiteralComment:
  Include: ["**/runners/*.rb"]
Style/StringLiterals:
  Include: ["**/runners/*.rb"]
Metrics:
  Enabled: false
