"""Static analysis of shell commands: the programs that they run and the files that they access.

`parser` converts shell text to a Script. `programs` describes the arguments of known programs. `analysis` tracks
working directories and variables, and collects a script's effects. `checks` implements the policy checks on those
effects, and `grants` derives the scope of a grant. `budget` bounds the work of all of them.
"""
