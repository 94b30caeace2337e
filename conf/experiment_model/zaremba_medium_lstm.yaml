# @package _global_
defaults:
  - zaremba_small_lstm
