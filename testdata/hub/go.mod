module hub

go 1.22
