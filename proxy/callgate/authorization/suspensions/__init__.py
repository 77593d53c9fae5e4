"""The kill switch: suspensions, their replication through the store, and their enforcement."""
