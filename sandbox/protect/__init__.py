"""Keeps the `secrets` and `protected` guarantees while the workspace changes.

Start at `guard`. `upkeep` calls `Guard.settle` before and after each command, and whenever
the `watcher` wakes. Each time, it takes three steps:

1. Look (`lookout`). `survey` knows the notable names in the workspace, `targets` turns them into
   paths to hide and to guard, and `indexes` tells which of them git tracks.
2. Judge. If no command can have made the changes, they are the user's, and `holdings` adopts them.
   Otherwise `sweep` undoes them into the `quarantine`. It spares what `gitconfig` knows to run
   nothing, and what `commits` finds in those that `history` knows to be the user's. `rest` proves
   that no process has run.
3. Cover (`covers`). The user's guarded paths are mounted read-only, hidden ones get `masks`, and
   git's config gets a private copy (`gitview`). Without namespaces, the sweep does all the work,
   as it does for the `loans` that let git check out files.

Commands can race with all of this, so files are reached through `nofollow`, git runs through `git`
and `childless`, and `stamps` and `inotify` say what has changed.
"""
