# @package _global_
# Departures from New York in 2013 (nycflights13), a sequence for each aircraft. Give the table
# as dataset.root.
defaults:
  - override /dataset: events
  - override /task: lognormal
  - override /batching: bucketed

dataset:
  root: ???
  columns: {id: tailnum, time: departure, mark: dest}

trainer:
  refit: false
  epochs: 30
