"""The stage grader, measured on a model-labelled corpus of runs. docs/tested.md has the figures.

A run is a `.run` file in its split's folder: a TOML header with the keys of `corpus.Script`, then
its actions. An action opens with its expected stage and its tool, as in `::: validate python`, and
a `!` after the tool says that it fails. `@@name arguments` includes a snippet from `snippets/`.

The labellers were told which stage an action takes when it does several things. Some labels are a
judgement: listing the model cache is Plan in the live runs, and Setup in the scripts.

When what a trace records has changed, store the traces again with `--evidence events --store`.
That needs awk, jq, file, make, Perl and a C compiler. The exit status is 1 if an action failed that
should succeed, or the reverse, since its labels may then not hold.

Once a rule is changed with a split in view, that split flatters the grader. Move its runs into
`live_read`, and play a new `live_unread`.
"""
