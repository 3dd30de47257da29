size=10
