count: 8
step: 1
split: test
shards: 1
shard: 0
