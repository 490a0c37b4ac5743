rankenvd(8)

# NAME

rankenvd - hold rankenv's maps, and serve them to the ranks of a node

# SYNOPSIS

*rankenvd --site* [*--config* _FILE_]++
*rankenvd --check-config* [*--config* _FILE_]

# DESCRIPTION

rankenvd holds the maps that are published on its node, gets others from their
nodes when a rank asks, and passes the ranks' receipts back.

A *private* daemon serves one user. *rankenv*(1) starts one whenever it needs
one, and it ends by itself. It reads no configuration.

The *site* daemon is optional, and serves all users of a node. It runs as the
user rankenv, refuses to run as root, and starts no process for anyone. It
takes its sockets from systemd if it is given some. _admin.md_ in the manual
says how to set it up and watch it.

# OPTIONS

*--site*
	Runs the site daemon, in the foreground. It logs to standard error, and
	never logs a value.

*--check-config*
	Checks the configuration and the site maps, and exits. Run by root or the
	user rankenv, it checks the key file too.

*--config* _FILE_
	In place of _/etc/rankenv/rankenvd.conf_. Site maps are read from its folder.

*-h*, *--help*, *--version*
	Prints the help, or the version.

# SIGNALS

*SIGHUP*
	The site daemon reads its configuration and the site maps again. If one is
	bad, the old ones stay, and *rankenv status --daemon* reports a problem.

*SIGTERM*, *SIGINT*
	It ends. The site daemon's maps are there again when it starts.

# EXIT STATUS

0 after a signal or a good check, and 125 if it can't start or the check fails.

# FILES

_/etc/rankenv/rankenvd.conf_
	See *rankenvd.conf*(5).

_/etc/rankenv/\*.env_
	Site maps, which apply before the user's, in the order of their names.
	Together they may take 1 MiB. See *rankenv-map*(5).

_/run/rankenv/rankenvd.sock_
	The site daemon's socket. Private daemons have abstract ones.

_/var/lib/rankenv/_
	The site daemon's maps and receipts.

# SEE ALSO

*rankenv*(1), *rankenvd.conf*(5), *munged*(8)
