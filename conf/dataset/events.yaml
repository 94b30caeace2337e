# @package _global_
# Events in time: lines of times, RMTPP pairs, EasyTPP JSON, or a table with a row for each event.
defaults:
  - override /task: lognormal

dataset:
  _target_: seqexp.data.readers.events.Events
  root: null         # a file or a folder; null is the stand-in
  format: null       # times, rmtpp, easytpp or table; null goes by the file's name
  fold: null         # of RMTPP pairs; null is the first
  # null tries usual names. start and end give each id its own window, and must be named.
  # clock holds the time of day, where time has only the date. The sequences of a group, such
  # as a user, share a split; false says that there is none.
  columns: {id: null, time: null, clock: null, mark: null, start: null, end: null, split: null,
            group: null}
  marked: true       # false ignores any marks
  start: null        # the window in which all sequences were observed: a number or an ISO date
  end: null          # for lines of times, an end alone means a start of 0
  time_format: null  # number, elapsed, day_first, month_first, year_first, or a pattern such as %Y%m%d
  date_unit: days    # of gaps between dates: seconds, minutes, hours or days
  decimal: null      # point or comma; null takes the one that fits
  resolution: null   # the clock's tick, in the gaps' unit; null finds it in the training split
  encoding: utf-8-sig
  max_length: null   # drop training sequences with more tokens...
  truncate: false    # ...or cut them to that length
  holdout: 0.1       # the share of training sequences that makes up a missing split
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.1, lr: 0.01, epochs: 10, tokens_per_step: 1024, window: 32,
     min_steps: 1000}
