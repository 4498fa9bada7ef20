"""A whole run. `schedule` cuts it into shards, `shard` runs one anywhere, and `campaign` merges the results."""
