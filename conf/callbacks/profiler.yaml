# Writes a trace and a table of operators into the run's profile/.
profiler:
  _target_: seqexp.training.profiler.Profiler
  skip: 10  # steps before the first that is recorded
  steps: 5
