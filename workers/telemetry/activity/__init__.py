"""Carries a gateway's counts of activity to Kafka.

web worker               supervisor
PipeWriter  ---------->  Recorder, with its Totals  ------>  the activity topic
            each 0.25 s                             each 4 s
"""
