"""The helper processes that build the sandbox and live in it.

The keeper owns the namespaces and makes mounts, out of every command's reach. Its child, the
runner, confines itself and forks one worker for each call. All run in a fresh interpreter that
sees neither site-packages nor the workspace, so these modules import little beyond each other.
"""
