count: 8
split: test
shards: 1
shard: 0
