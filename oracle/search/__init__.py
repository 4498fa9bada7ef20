"""A whole run. `schedule` cuts it into shards, `shard` runs one anywhere, `campaign` merges them."""

from .. import operations as operations  # so that the built-in ones are registered
