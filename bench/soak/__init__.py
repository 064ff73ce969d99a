"""`make soak`: the relay under load while clients, its upstream and Redis all misbehave."""
