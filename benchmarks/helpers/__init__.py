"""Data sets, models, pools, peers, timers and tables that the benchmarks share."""
