rankenvd.conf(5)

# NAME

rankenvd.conf - the settings of rankenv's site daemon

# SYNOPSIS

_/etc/rankenv/rankenvd.conf_

# DESCRIPTION

Only the site daemon reads this file; see *rankenvd*(8). Give every node the
same one.

Each line is _NAME_ = _VALUE_. A value may be quoted. "#" or ";" starts a
comment at the start of a line or after a space. An unknown name is an error,
and so is a second line for any name but *peers*.

# SETTINGS

*peers* = _HOSTS_
	Required. Every node that runs the service, login nodes too, in the same
	order everywhere. The daemon dials no other host. A long list can be
	spread over several *peers* lines, or over indented lines after one.

*port* = _NUMBER_
	The TCP port, the same on every node; 7417 by default. Under socket
	activation the port of rankenvd.socket is used instead. Needs a restart.

*state_dir* = _PATH_
	Where maps are kept across restarts; _/var/lib/rankenv_ by default. Another
	folder needs ReadWritePaths= in the unit. Needs a restart.

*fanout* = _NUMBER_
	How many daemons ask each daemon for a map; 32 by default, and at least 2.

*key_file* = _PATH_
	For a site without MUNGE: a file of 64 hex digits, the same on every node,
	that only the user rankenv can read. Every node must then run the service.

*max_maps_per_user* = _NUMBER_
	The maps that one user may publish on this node; 1000 by default.

*max_bytes_per_user* = _SIZE_
	What one user's maps, copies, receipts and incoming requests may take on
	this node; 256M by default. K, M and G are powers of 1024.

*max_connections_per_user* = _NUMBER_
	2048 by default. A starting rank holds one for each of its maps.

# EXAMPLE

```
peers = login[1-2]
        n[001-512]
max_bytes_per_user = 1G
```

# SEE ALSO

*rankenvd*(8), *rankenv*(1)
