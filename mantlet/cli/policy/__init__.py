"""`mantlet policy`: reports on a policy. `group` lists the commands, one module each."""
