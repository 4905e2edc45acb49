"""Earlier models under the names of revised families. Their runs still load and go on."""
