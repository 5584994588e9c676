"""All that knows the inner workings of torch and the trainers."""
