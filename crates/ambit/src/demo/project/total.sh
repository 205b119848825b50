#!/bin/sh
# Adds up an order. Each line of input is: ITEM COUNT CENTS
total=0
while read -r item count cents; do
    total=$((total + count + cents))
done
printf '%d.%02d\n' $((total / 100)) $((total % 100))
