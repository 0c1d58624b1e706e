# The mapper: a request's client is the key, and its path the value.
{ print $1 "\t" $7 }
