AllCops:
  TargetRubyVersion: 3.0
  NewCops: disable
  SuggestExtensions: false
Layout/LineLength:
  Max: 100
Metrics:
  Enabled: false
