"""`ced eval`: word error rate against latency.

`evaluate` drives a run. `systems` lists what is compared, and `runner` plays each clip to each system, which
gives a trace of its events. `scoring` scores one trace, `figures` pools the scores of many clips, and
`results` assembles them. `verdict`, `tables` and `report` present the results.
"""
