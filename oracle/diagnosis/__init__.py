"""From a failing case to a finding: confirm it, name its kind, shrink it, and say where and when it fails."""
