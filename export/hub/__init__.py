"""The hub: the central service that stores the data of all gateways and monitors them.

Its state directory has the layout of a gateway's, with one archive per site and one named "hub" for the alerts that
the hub raises itself. `service` runs the main loop. `intake` stores the gateways' messages, `contact` holds each
gateway's latest state, and `hub` raises an alarm when a gateway is silent. `fleet` builds the table that `damsight
fleet` and `page` show.
"""
