"""mr-pipe -f: bash runs the script, and its large pipelines of known commands become jobs.

sites       finds each site, a run of consecutive known commands, and rewrites the script
prelude     the bash hook before each site, which asks whether the input may be large
stub        stands in for one command if so, with the words that bash has expanded
spreading   plans a site's stubs, and runs them as a job or lets them run their commands
session     the master: answers the hooks, shares its logins, and keeps the one journal
"""
