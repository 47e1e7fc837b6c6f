/* What main.c needs of the board. startup.c provides it through semihosting. */

#ifndef BOARD_H
#define BOARD_H

void board_print(const char *text);

static inline void board_print_number(unsigned number)
{
    char text[11], *first = &text[10];
    *first = '\0';
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    board_print(first);
}

#endif
