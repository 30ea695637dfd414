"""`ced train`: distilling a streaming adapter from the stock checkpoint.

`data` lists the recordings, `examples` splices them into dialogues, and `windows` prepares those as a live
stream would. The `teacher` hears each window whole. The `student` hears it through the streaming masks, in
one pass (`masked`, `prefixes`), and `losses` compares the two. `trainer` takes one step, and `run` the whole
run, which ends with the `calibration` of the commit head.
"""
