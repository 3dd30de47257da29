size=2 # rlsmith: tune 1..9
