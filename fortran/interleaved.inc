! The body of both subroutines in interleaved.f90, which differ in the constant `summing`.
integer(int64), intent(in) :: n, halo, o(4)
real(real64), intent(in) :: diagonal(n), bands(n, 4), rates(2), u(1 - halo:n + halo)
integer(int64), intent(inout) :: stream(width, lanes/width, 4, 2)
real(real64), intent(inout) :: z(n), totals(width, lanes/width, 6)
real(real64), intent(out) :: next(n)
real(real64), dimension(width) :: xx, xy, xd, yy, yd, dd, least
integer(int64), dimension(width) :: a, b, c, counter
real(real64) :: leasts(width, lanes/width), r1, r2, x, y, du
integer(int64) :: o1, o2, o3, o4, start, finish, part, first, i, k

o1 = o(1)
o2 = o(2)
o3 = o(3)
o4 = o(4)
r1 = rates(1)
r2 = rates(2)
do start = 0, n - 1, lanes*span
   finish = min(start + lanes*span, n)
   ! One register's worth of lanes at a time, or the generator and the totals would spill.
   do part = 1, lanes/width
      a = stream(:, part, 1, 1)
      b = stream(:, part, 2, 1)
      c = stream(:, part, 3, 1)
      counter = stream(:, part, 4, 1)
      xx = totals(:, part, 1)
      xy = totals(:, part, 2)
      xd = totals(:, part, 3)
      yy = totals(:, part, 4)
      yd = totals(:, part, 5)
      dd = totals(:, part, 6)
      least = 1
      do first = start + (part - 1)*width, finish - 1, lanes
         !$omp simd private(k, x, y, du)
         do i = 1, width
            k = first + i
            x = diagonal(k)*u(k)
            y = bands(k, 1)*u(k + o1) + bands(k, 2)*u(k + o2) + bands(k, 3)*u(k + o3) &
                   + bands(k, 4)*u(k + o4)
            du = (z(k) + r1*x) + r2*y
            next(k) = u(k) + du
            call draw(a(i), b(i), c(i), counter(i), least(i), z(k))
            if (.not. summing) cycle
            xx(i) = xx(i) + x*x
            xy(i) = xy(i) + x*y
            xd(i) = xd(i) + x*du
            yy(i) = yy(i) + y*y
            yd(i) = yd(i) + y*du
            dd(i) = dd(i) + du*du
         end do
      end do
      stream(:, part, 1, 1) = a
      stream(:, part, 2, 1) = b
      stream(:, part, 3, 1) = c
      stream(:, part, 4, 1) = counter
      totals(:, part, 1) = xx
      totals(:, part, 2) = xy
      totals(:, part, 3) = xd
      totals(:, part, 4) = yy
      totals(:, part, 5) = yd
      totals(:, part, 6) = dd
      leasts(:, part) = least
   end do
   call mend_draws(stream, leasts, (finish - start)/lanes, z(start + 1:finish))
end do
