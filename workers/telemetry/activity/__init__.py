"""Carries a gateway's counts of activity to Kafka.

web worker        supervisor
Counter  ------>  Recorder, with its Totals  ------>  _sluicegate_activity
         each 1 s                            each 4 s
"""
