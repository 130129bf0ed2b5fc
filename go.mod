module ralph

go 1.24
