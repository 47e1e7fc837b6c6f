/* What main.c needs of the board. startup.c provides it through semihosting. */

#ifndef BOARD_H
#define BOARD_H

void board_print(const char *text);

#endif
