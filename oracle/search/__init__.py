"""A whole run. `schedule` cuts it into shards, `shard` runs one anywhere, `campaign` merges them."""
