count: 8
split: test
