# @package _global_
# A long table (CSV, TSV, JSON Lines, Parquet or Excel) with a row for each token, in any order.
defaults:
  - override /task: classification

dataset:
  _target_: seqexp.data.readers.table.Table
  root: null          # a table, or a folder of its parts or of its splits; null is the stand-in
  labels: null        # a second table, with a row for each id; its path starts from the root
  columns:
    # null tries usual names, and false says that there is no such column.
    id: null          # or several, as in [store,item]; with false, each file is one sequence
    time: null
    clock: null       # the time of day, where time has only the date
    name: null        # where a row has one measurement: the column that says which...
    value: null       # ...and the one that holds it
    label: null       # one for each id, or for each row; an empty cell is unlabelled
    split: null       # holds train, valid or test
    group: null       # such as the patient, whose sequences then share a split; null looks for one
    # Every other column is an input, numeric or categorical as its cells suggest, unless it
    # identifies an entity or counts rows. A column in one of the first four lists always is.
    numeric: []       # with this list, a column that is in no list is not used
    categorical: []
    static: []        # one value for each id, which any of its rows may give
    known: []         # for task=forecasting: known in advance, as prices and holidays are
    ignore: []
  forecast: null      # for task=forecasting; null is the label, y beside ds, or else all numeric columns
  cutoffs: []         # the times at which [valid, test] begin, or [test] alone
  split_by: null      # time holds out the latest rows, and id whole series; null is time for forecasting
  fill_gaps: true     # forecasting takes a regular series' absent rows as missing; false counts rows
  own_scale: true     # forecasting scales each series by its own past; false scales a column as one
  missing: [NA, N/A, "#N/A", NaN, "null", <NA>, NaT, '\N']  # besides an empty cell
  min_count: 2        # rarer training categories become <unk>
  calendar: true      # with dates, the time of day and week are inputs, and for a forecast that of the year
  time_format: null   # number, elapsed, day_first, month_first, year_first, or a pattern such as %Y%m%d
  decimal: null       # point or comma; null takes the one that fits
  encoding: utf-8-sig
  label_separator: null  # within a set of labels; null is the first of | ; , that occurs
  similar_labels: null  # merge or keep labels that differ only in punctuation; null asks
  max_length: null    # drop training sequences with more rows...
  truncate: false     # ...or cut them to that length
  holdout: 0.1        # the share of training groups, ids or rows that makes up a missing split
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.1, lr: 0.005, tokens_per_step: 1024, window: 32, input_dropout: 0.2,
     epochs: "${oc.select:task.suggests.epochs,10}", min_steps: "${oc.select:task.suggests.min_steps,1000}"}
