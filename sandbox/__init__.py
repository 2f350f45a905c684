"""The Executor: kernel confinement, processes, file tools, network, drafts and the audit log."""
