"""The drivers that come with robotd. Only a worker imports their code."""
