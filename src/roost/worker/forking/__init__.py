"""Whether a fork of a process that has imported an app equals a process that imports it itself.

A fork keeps only the calling thread, shares every open descriptor with its siblings, and repeats
whatever the import drew by chance. `ImportWatch` follows the import, and gives the *hazard* that
rules a fork out, or else what each fork must redo. A false alarm costs a slower start and a miss
costs a wrong result, so doubt counts as a hazard.
"""
