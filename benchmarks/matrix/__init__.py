"""Every op and main layer, on every workload, width, dtype and edge order, against its fastest peer."""
