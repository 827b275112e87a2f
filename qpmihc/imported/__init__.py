"""`qpmihc spatial`: measuring objects that were found before, by qpmihc or by any other tool."""
