"""mr-pipe -f: bash runs the script, and its large pipelines of known commands become jobs.

sites       finds the runs of known commands, and rewrites the script
prelude     what bash does before each: it asks whether the input may be large
stub        stands in for one command if so, with the words that bash has expanded
spreading   plans a run of stubs, and runs it as a job or lets them run their commands
session     the master: answers, shares its logins, and keeps the one journal
"""
